load_from:
  - python_module:
      module_name: rewardguard_dagster.definitions
      location_name: rewardguard_dagster.definitions
