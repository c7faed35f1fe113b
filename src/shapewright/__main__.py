from shapewright.cli import main

main()
