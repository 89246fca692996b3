data: {path: scans.npz, size: 8, shift: 0}
model: {name: "stored_lab:build"}
train: {epochs: 2, batch_size: 16, beta_ramp: 0.2}
metrics: ["stored_lab:sureness"]
resources: {gpus_per_worker: 0}
seeds: 1
variants:
  searched:
    search: {objective: val_sureness, finalists: 1, pruner: none, space: {train.lr: [1e-4, 1e-2]}}
  exact: {resources.tf32: false, train.lr: 0.02}
