#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // With the usual second, the copies that large replies leave as they grow would add up to twice `buffer_bytes`.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 10);
    sitewarden::cli::main()
}
