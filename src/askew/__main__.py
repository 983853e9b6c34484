from askew.cli.main import main

main()
