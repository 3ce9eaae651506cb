//! A word after expansion: as much of its value as can be known without running anything.

/// Stands in a text for a stretch that is known only at run time. No real argument holds a NUL.
pub(crate) const HOLE: char = '\0';
