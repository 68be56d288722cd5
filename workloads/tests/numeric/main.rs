//! The benchmark, the stencil and the matrix, through their public API, on ranks that are threads.

mod bench;
mod matrix;
mod npy;
mod stencil;
mod text;
