"""The stages of `circuits fit`. Each saves as it goes, and resumes."""
