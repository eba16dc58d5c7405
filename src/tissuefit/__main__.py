from tissuefit.cli.main import main

main()
