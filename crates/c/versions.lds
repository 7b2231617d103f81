/* The names of the symbol versions in TensorFlow's libraries. See build.rs. */
VERS_1.0 {};
tensorflow {};
