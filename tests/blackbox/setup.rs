//! `execgate setup`.
