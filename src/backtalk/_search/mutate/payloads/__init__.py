"""Mutating the JSON, forms and protobuf within a request of any protocol, as what they are."""
