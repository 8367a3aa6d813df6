from stream_rmp.cli import main

main()
