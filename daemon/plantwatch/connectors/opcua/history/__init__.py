"""What a server has stored of its nodes' past (OPC 10000-11)."""
