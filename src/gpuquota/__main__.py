from gpuquota.cli._main import main

main()
