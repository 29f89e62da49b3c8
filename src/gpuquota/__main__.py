from gpuquota._cli.main import main

main()
