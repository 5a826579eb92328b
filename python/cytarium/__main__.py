from cytarium.cli import main

main()
