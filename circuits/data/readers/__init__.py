"""Read users' files of problems and of solutions, however they were saved."""
