from pgservo.cli.main import main

main()
