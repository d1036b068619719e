"""What failures cost, from the runner's own incidents and the imported ones. docs/report.md defines each figure."""
