"""Reading conversations from pcap and pcapng files."""
