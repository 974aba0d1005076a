from flstream.cli import main

main()
