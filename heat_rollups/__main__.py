from heat_rollups.cli import main

main()
