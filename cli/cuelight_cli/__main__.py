from cuelight_cli.main import main

main()
