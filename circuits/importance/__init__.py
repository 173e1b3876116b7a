"""Find the steps that decide a solution's answer, and test what else can find them."""
