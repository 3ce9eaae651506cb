//! The hash-chained record of what was asked, decided and run.
