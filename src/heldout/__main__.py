from heldout.cli.main import main

main()
