//! The workloads, through their public API, on ranks that are threads.

mod bench;
mod columns;
mod doubts;
mod files;
mod keys;
mod matrix;
mod notes;
mod npy;
mod sort;
mod sort_keys;
mod stencil;
mod text;
mod together;
