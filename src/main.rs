fn main() -> std::process::ExitCode {
    kindrs::main()
}
