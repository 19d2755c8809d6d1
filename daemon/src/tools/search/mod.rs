//! Support code for `grep` and `glob`: a parallel directory walk whose result equals that of a
//! sorted, sequential one.

mod ignore_rules;
mod matches;
pub mod scope;
pub mod walk;
