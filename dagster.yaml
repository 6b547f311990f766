# Read when Dagster is run from this folder without DAGSTER_HOME.
telemetry:
  enabled: false
