//! Profiles and the system call table as data, and the code that turns a plan into a jail.
