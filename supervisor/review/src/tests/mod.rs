pub fn reach_step() {}
