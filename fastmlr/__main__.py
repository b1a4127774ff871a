from fastmlr.cli import main

main()
