"""Distributions over a layer's part-parent connections z, which the whole batch shares."""

from capsweep.models.priors.base import Connections
from capsweep.models.priors.beta import BetaConnections
from capsweep.models.priors.dirichlet import DirichletConnections
from capsweep.models.priors.logistic_normal import LogisticNormalConnections
from capsweep.models.priors.uniform import UniformConnections

PRIORS: dict[str, type[Connections]] = {
    "dirichlet": DirichletConnections,
    "logistic_normal": LogisticNormalConnections,
    "beta": BetaConnections,
    "uniform": UniformConnections,
}
