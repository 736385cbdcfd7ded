package main

import (
	"os"

	"github.com/larder-go/larder/internal/cli"
)

func main() { os.Exit(cli.Main()) }
