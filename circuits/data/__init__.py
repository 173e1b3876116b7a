"""Problems and solutions: the tasks and their labels, readers of users' files, and answers."""
