load_from:
  - python_module:
      module_name: heat_rollups.definitions
      location_name: heat_rollups
