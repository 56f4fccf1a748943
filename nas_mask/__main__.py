from nas_mask.cli.main import main

main()
