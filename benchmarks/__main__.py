from benchmarks.command_line import main

main()
