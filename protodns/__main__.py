from protodns.cli.main import main

main()
