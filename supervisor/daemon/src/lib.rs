//! The supervisor: policy, gate and the path of a request from socket to ledger.
