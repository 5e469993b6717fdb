"""What is measured on each dataset, and tallied."""
