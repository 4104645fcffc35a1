fn main() -> std::process::ExitCode {
    warplock::main()
}
