from qqcover.cli import main

main()
