"""The report's figures. Each function yields the plots that a study has the data for."""
