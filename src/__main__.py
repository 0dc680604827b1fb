from safla.cli import main

main()
