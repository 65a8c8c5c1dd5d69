from histodap.cli import main

main()
