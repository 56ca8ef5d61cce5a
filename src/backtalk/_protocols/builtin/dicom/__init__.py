from backtalk._protocols.builtin.dicom.protocol import PROTOCOL as PROTOCOL
