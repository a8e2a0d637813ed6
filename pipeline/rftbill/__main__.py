from rftbill.cli import main

main()
