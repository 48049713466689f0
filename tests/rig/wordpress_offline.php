<?php
// A must-use plugin that keeps a test site to itself: mail goes to a file, and every HTTP request fails.

add_filter('pre_wp_mail', function ($result, array $mail): bool {
    file_put_contents(dirname(ABSPATH) . '/mail.jsonl', json_encode($mail) . "\n", FILE_APPEND);
    return true;
}, 10, 2);

add_filter('pre_http_request', fn (): WP_Error => new WP_Error('offline', 'This site makes no requests.'));
