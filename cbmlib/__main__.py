from cbmlib.workbench.cli import main

main()
