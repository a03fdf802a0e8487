from gpuwatch.cli.main import main

main()
