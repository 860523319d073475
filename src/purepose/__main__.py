from purepose.cli.main import main

main()
