mod bodies;
mod interpreter;
mod known;
mod loops;
mod passes;
mod random;
mod support;
mod text;
