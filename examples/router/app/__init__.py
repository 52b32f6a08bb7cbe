"""Routes a bank's support tickets to teams."""
